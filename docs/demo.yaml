# The scenario of `make demo`: four GPUs with made-up pods. After 5 s, one of the three pods that share GPU 1 hangs it.
node: max1550x4
events:
  - {at: 5s, gpu: 1, incident: hang, pod: embed-1-5b6d8-q7w4n}
