_target_: ovnni.data.toys.line
