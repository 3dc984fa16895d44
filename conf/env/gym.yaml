name: gym
id: null # such as Taxi-v4, or module:Name-v0
kwargs: {}
state_of: null # module:function, from an observation to a state
vector: auto # sync, native or envpool
num_envs: null # episodes that are played side by side
mask: false # take only the actions in info["action_mask"]
