# The scenario from which store-1-jobs.db was written by 05bd85c, with a GPU-hour at 3600 and the team label `team`.
node: max1100x3
boot: first
pods:
  - {namespace: ml, name: train-0, gpus: [0, 1], memory: 4GiB, owner: Job/train, labels: {team: vision}, at: 4s, until: 14s}
  - {name: simulation, job: 42, gpus: [2]}
events:
  - {gpu: 0, set: {power: 100, frequency: 1000, throttle: [thermal]}}
  - {gpu: 1, set: {power: 100, frequency: 1000}}
  - {at: 6s, gpu: 0, incident: hang, pod: train-0}
  - {at: 8s, gpu: 1, error: {type: uncorrected, category: cache}}
