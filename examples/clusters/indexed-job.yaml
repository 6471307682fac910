# Three pods of two ranks each, on CPUs. Change the secret and the image, then: kubectl apply -f indexed-job.yaml
apiVersion: v1
kind: Secret
metadata:
  name: rondo
stringData:
  secret: change-me
---
# A headless Service gives pod 0 the name rondo-0.rondo.
apiVersion: v1
kind: Service
metadata:
  name: rondo
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: rondo
---
apiVersion: batch/v1
kind: Job
metadata:
  name: rondo
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  backoffLimit: 0
  template:
    spec:
      subdomain: rondo
      restartPolicy: Never
      containers:
        - name: rondo
          image: rondo:cpu # from Dockerfile.cpu
          command: [rondo-run, -n, "2", rondo-doctor]
          resources:
            requests: { cpu: "2" }
          env:
            - name: RONDO_SIZE # as many as there are pods
              value: "3"
            - name: RONDO_RENDEZVOUS
              value: rondo-0.rondo:29400
            - name: RONDO_SECRET
              valueFrom:
                secretKeyRef: { name: rondo, key: secret }
