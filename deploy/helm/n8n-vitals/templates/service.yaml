apiVersion: v1
kind: Service
metadata:
  name: {{ include "vitals.name" . }}
  labels:
    {{- include "vitals.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "vitals.selector" . | nindent 4 }}
  ports:
    - name: http
      port: 10678
      targetPort: http
