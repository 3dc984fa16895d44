name: gym
id: null # such as Taxi-v4, or module:Name-v0
kwargs: {}
state_of: null # module:function, from an observation to a state
