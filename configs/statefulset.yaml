# A cluster of three pods that joins two Kafka topics into a third, with its checkpoints in S3.
# These manifests have not run on a real cluster. The label that gives a pod its index needs
# Kubernetes 1.28 or later.
#
# Before `kubectl apply -f statefulset.yaml`, set the image, the bucket, the brokers and the Secret.

apiVersion: v1
kind: Service
metadata:
  name: tidejoin
spec:
  clusterIP: None
  # A process must resolve its own name to listen, and its peers' names to start.
  publishNotReadyAddresses: true
  selector:
    app: tidejoin
  ports:
    - name: cluster
      port: 2101
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tidejoin
data:
  # One host for each replica.
  cluster.toml: |
    hosts = ["tidejoin-0.tidejoin:2101", "tidejoin-1.tidejoin:2101", "tidejoin-2.tidejoin:2101"]
    workers = 4
  job.sql: |
    CREATE TABLE orders (
      order_id BIGINT, amount DECIMAL(10, 2), ts TIMESTAMP(3),
      WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
    ) WITH (
      'connector' = 'kafka', 'topic' = 'orders', 'format' = 'json',
      'properties.bootstrap.servers' = '${BROKERS}', 'scan.startup.mode' = 'earliest-offset'
    );

    CREATE TABLE shipments (
      order_id BIGINT, carrier STRING, ts TIMESTAMP(3),
      WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
    ) WITH (
      'connector' = 'kafka', 'topic' = 'shipments', 'format' = 'json',
      'properties.bootstrap.servers' = '${BROKERS}', 'scan.startup.mode' = 'earliest-offset'
    );

    CREATE TABLE shipped (order_id BIGINT, amount DECIMAL(10, 2), carrier STRING) WITH (
      'connector' = 'kafka', 'topic' = 'shipped', 'format' = 'json',
      'properties.bootstrap.servers' = '${BROKERS}',
      'sink.delivery-guarantee' = 'exactly-once', 'sink.transactional-id-prefix' = 'shipped'
    );

    INSERT INTO shipped
    SELECT o.order_id, o.amount, s.carrier
    FROM orders o JOIN shipments s
    ON s.order_id = o.order_id AND s.ts BETWEEN o.ts AND o.ts + INTERVAL '4' HOUR;
---
apiVersion: v1
kind: Secret
metadata:
  name: tidejoin
stringData:
  # Make one with `openssl rand -hex 32`.
  TIDEJOIN_SECRET: ""
  AWS_ACCESS_KEY_ID: replace-me
  AWS_SECRET_ACCESS_KEY: replace-me
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tidejoin
spec:
  serviceName: tidejoin
  replicas: 3
  # No process can work until all are there.
  podManagementPolicy: Parallel
  # All must run the same job, so change them together: `kubectl delete pods -l app=tidejoin`.
  updateStrategy:
    type: OnDelete
  selector:
    matchLabels:
      app: tidejoin
  template:
    metadata:
      labels:
        app: tidejoin
    spec:
      # Stopping any one pod stops the whole job with a last checkpoint. The other containers exit
      # with 0, are restarted, and wait for it.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
      containers:
        - name: tidejoin
          # An image of your own, with tidejoin on its PATH and CA certificates for S3.
          image: tidejoin:replace-me
          command: [tidejoin, run, /etc/tidejoin/job.sql]
          args:
            - --cluster=/etc/tidejoin/cluster.toml
            - --process=$(POD_INDEX)
            - --state=s3://replace-me/shipped
            - --http=0.0.0.0:9090
          env:
            - name: POD_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - name: BROKERS
              value: kafka:9092
            - name: AWS_REGION
              value: us-east-1
          envFrom:
            - secretRef:
                name: tidejoin
          ports:
            - name: cluster
              containerPort: 2101
            - name: http
              containerPort: 9090
          readinessProbe:
            httpGet:
              path: /healthz
              port: http
          resources:
            requests:
              cpu: "4"
              memory: 2Gi
          volumeMounts:
            - name: job
              mountPath: /etc/tidejoin
              readOnly: true
      volumes:
        - name: job
          configMap:
            name: tidejoin
