name: python
factory: null # module:function
kwargs: {}
state_of: null
