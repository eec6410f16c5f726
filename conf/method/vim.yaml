vim: {}
