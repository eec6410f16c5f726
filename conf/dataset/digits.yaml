_target_: ovnni.data.formats.digits.load
held_out: [7, 8, 9]
