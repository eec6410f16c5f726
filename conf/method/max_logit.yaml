max_logit: {}
