# The pretrained weights that notebooks/finetune.ipynb loads. The tests themselves have no network.
set -eu
python -c "
from huggingface_hub import hf_hub_download
for name in ('tokenizer.json', 'model.safetensors'):
    hf_hub_download('distilbert/distilgpt2', name)"
