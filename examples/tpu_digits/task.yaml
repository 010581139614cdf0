# A SkyPilot task. From this folder:  acc launch task.yaml --env BUCKET=a-name-of-your-own
name: tpu-digits

resources:
  accelerators: tpu-v2-8

envs:
  BUCKET:  # for the results; it is created if it does not exist

workdir: .

file_mounts:
  /results:
    name: ${BUCKET}
    mode: MOUNT

setup: |
  conda activate digits
  if [ $? -ne 0 ]; then
    conda create -n digits python=3.11 -y
    conda activate digits
  fi
  pip install -r requirements.txt

run: |
  conda activate digits
  python train.py --out /results/$SKYPILOT_TASK_ID
