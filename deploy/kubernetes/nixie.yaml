apiVersion: apps/v1
kind: Deployment
metadata:
  name: nixie
spec:
  # More than the sources have partitions would stand idle.
  replicas: 2
  selector:
    matchLabels: { app: nixie }
  template:
    metadata:
      labels: { app: nixie }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # Calls in flight get 10 s, and the last commit 10 s more.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: nixie
          image: nixie
          args: [run, --log-format, json]
          envFrom:
            - secretRef: { name: nixie }
          ports:
            - { name: admin, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            # With room for the console's dead letters and one large batch.
            limits: { memory: 1536Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/nixie, readOnly: true }
            - { name: cache, mountPath: /var/cache/nixie }
      volumes:
        - name: config
          configMap: { name: nixie }
        - name: cache
          emptyDir: { sizeLimit: 1Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: nixie
spec:
  selector: { app: nixie }
  # Only the pod that runs a batch knows its progress.
  sessionAffinity: ClientIP
  ports:
    - { name: admin, port: 9464, targetPort: admin }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nixie
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: nixie }
