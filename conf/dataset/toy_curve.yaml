_target_: ovnni.data.toys.curve
