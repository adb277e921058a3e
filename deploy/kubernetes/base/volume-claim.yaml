apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: n8n-vitals
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
