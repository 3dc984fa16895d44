name: python
factory: null # module:function
kwargs: {}
state_of: null
vector: auto
num_envs: null
mask: false
