# Your own factory(outputs, **options), as module:name.
name: ???
