she: {}
