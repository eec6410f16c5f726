sml: {}
