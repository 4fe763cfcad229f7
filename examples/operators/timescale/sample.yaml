apiVersion: examples.trimtab.dev/v1
kind: TimeScale
metadata:
  name: office-hours
spec:
  target: {kind: Deployment, name: web}
  timeZone: Europe/Berlin
  replicas: 1
  windows:
    - {days: [Mon, Tue, Wed, Thu, Fri], start: "08:00", end: "18:00", replicas: 5}
    - {days: [Sat], start: "22:00", end: "06:00", replicas: 0}
