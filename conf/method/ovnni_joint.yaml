ovnni_joint: {}
