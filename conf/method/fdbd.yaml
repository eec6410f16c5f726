fdbd: {}
