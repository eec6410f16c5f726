_target_: plugin.stripes
count: 400
held_out: [checks]
