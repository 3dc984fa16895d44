"""Train two Stable-Baselines3 agents on CartPole, and ask which is better.

pip install stable-baselines3
python examples/compare_agents.py
"""

from stable_baselines3 import A2C, PPO

import mcdist

if __name__ == "__main__":
    agents = {kind.__name__: kind("MlpPolicy", "CartPole-v1", seed=0, device="cpu").learn(4096) for kind in (A2C, PPO)}
    result = mcdist.evaluate(mcdist.envs.gym("CartPole-v1"), targets=agents, episodes=500, quantiles=[0.05])
    print(result)
