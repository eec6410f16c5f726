margin:
  _target_: plugin.Margin
