# For KubeRay 1.6 or later. Push the image where the cluster can pull it, and name it in the first `image` line. Then:
#   kubectl create secret generic mcdist-token --from-literal=auth_token=$(openssl rand -hex 32)
#   kubectl apply -f docker/rayjob.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mcdist-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: mcdist
spec:
  # A retry finds the checkpoint in `out`, and goes on from it.
  entrypoint: mcdist experiment=blackjack_100m episodes=1e12 workers=32 out=/data/blackjack
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: &image mcdist:latest
          env: &token
            - name: RAY_AUTH_MODE
              value: token
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: mcdist-token, key: auth_token}
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token, secretName: mcdist-token}  # or the operator's own calls are refused
    enableInTreeAutoscaling: true
    autoscalerOptions:
      env: *token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          securityContext: &user
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
          containers:
            - name: head
              image: *image
              env: *token
              resources:
                limits: {cpu: "2", memory: 4Gi}
              volumeMounts: &mounts
                - {name: data, mountPath: /data}
          volumes: &volumes
            - name: data
              persistentVolumeClaim: {claimName: mcdist-data}
    workerGroupSpecs:
      - groupName: workers
        replicas: 1
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            containers:
              - name: worker
                image: *image
                env: *token
                resources:
                  limits: {cpu: "4", memory: 4Gi}
                volumeMounts: *mounts
            volumes: *volumes
