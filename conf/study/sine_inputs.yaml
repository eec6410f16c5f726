sine_inputs: {}
