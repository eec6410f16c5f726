ovnni_heads: {}
