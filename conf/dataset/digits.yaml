_target_: ovnni.data.digits.load
held_out: [7, 8, 9]
