# The scenario from which store-1.db was written by 05bd85c, on node-1. GPU 3 was acknowledged after the exporter had stopped.
node: [max1550, b60x3]
boot: first
pods:
  - {namespace: ml, name: train-0, gpus: [1]}
  - {namespace: web, name: chat, gpus: [1]}
events:
  - {at: 1s, gpu: 0, tile: 1, error: {type: uncorrected, category: cache, count: 2}, fault: memory_health}
  - {at: 1s, gpu: 1, set: {temperature: 104}}
  - {at: 2s, gpu: 1, incident: hang, pod: train-0}
  - {at: 4s, gpu: 1, fault: wedged}
  - {at: 2s, gpu: 2, fault: hang}
  - {at: 1s, gpu: 3, fault: unplug}
