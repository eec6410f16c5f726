anomalies:
  sets: [road_anomaly] # Or smiyc_anomaly, smiyc_obstacle, or any folder.
  data: ${paths.data}
