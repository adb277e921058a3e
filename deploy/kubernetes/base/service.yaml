apiVersion: v1
kind: Service
metadata:
  name: n8n-vitals
spec:
  selector:
    app.kubernetes.io/name: n8n-vitals
  ports:
    - name: http
      port: 10678
      targetPort: http
