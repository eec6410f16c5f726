ovnni: {}
