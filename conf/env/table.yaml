name: table
path: null
starts: null
