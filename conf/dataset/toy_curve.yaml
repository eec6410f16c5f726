_target_: ovnni.data.formats.toys.curve
