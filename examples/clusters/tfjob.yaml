# A Kubeflow TFJob, whose operator sets TF_CONFIG. Change the secret and the image, then: kubectl apply -f tfjob.yaml
apiVersion: v1
kind: Secret
metadata:
  name: rondo-tf
stringData:
  secret: change-me
---
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: rondo
spec:
  tfReplicaSpecs:
    Chief:
      replicas: 1
      restartPolicy: Never
      template: &pod
        spec:
          containers:
            - name: tensorflow # the operator demands this name
              image: rondo:cpu # from Dockerfile.cpu
              command: [rondo-doctor]
              env:
                - name: RONDO_SECRET
                  valueFrom:
                    secretKeyRef: { name: rondo-tf, key: secret }
    Worker:
      replicas: 2
      restartPolicy: Never
      template: *pod
