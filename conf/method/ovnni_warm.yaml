ovnni_warm: {}
