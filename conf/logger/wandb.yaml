project: ovnni
entity: null
group: null # A sweep's runs share its folder's name.
mode: auto # online if you are logged in, else offline
