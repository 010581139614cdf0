"""The node labels and resource names of the platforms that we know."""

_GKE = "cloud.google.com/"
_KARPENTER = "karpenter.k8s.aws/"
_EKS_AUTO = "eks.amazonaws.com/"

TPU = "google.com/tpu"
TPU_TYPE = _GKE + "gke-tpu-accelerator"
TPU_TOPOLOGY = _GKE + "gke-tpu-topology"
TPU_SLICE = _GKE + "gke-tpu-slice"
CHIP_COUNT = _GKE + "gke-accelerator-count"
NODE_POOL = _GKE + "gke-nodepool"

GPU = "nvidia.com/gpu"
SHARED_SUFFIX = ".shared"
MIG_PREFIX = "nvidia.com/mig-"
GKE_GPU = _GKE + "gke-accelerator"
KARPENTER_GPU = _KARPENTER + "instance-gpu-name"
EKS_AUTO_GPU = _EKS_AUTO + "instance-gpu-name"
GPU_PRODUCT = "nvidia.com/gpu.product"
GPU_NAMES = (GKE_GPU, GPU_PRODUCT, KARPENTER_GPU, EKS_AUTO_GPU, "gpu.nvidia.com/class", "skypilot.co/accelerator")
GPU_MEMORY_MIB = {KARPENTER_GPU: _KARPENTER + "instance-gpu-memory", EKS_AUTO_GPU: _EKS_AUTO + "instance-gpu-memory"}
GKE_MIG = _GKE + "gke-gpu-partition-size"
GKE_SHARING = _GKE + "gke-gpu-sharing-strategy"
GKE_SHARES = _GKE + "gke-max-shared-clients-per-gpu"

NEURON = "aws.amazon.com/neuron"
NEURON_DEVICES = (NEURON, "aws.amazon.com/neurondevice")
NEURON_CORES = "aws.amazon.com/neuroncore"
KARPENTER_NEURON = _KARPENTER + "instance-accelerator-name"
NEURON_NAMES = (KARPENTER_NEURON, _EKS_AUTO + "instance-accelerator-name")

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
GKE_SPOT = _GKE + "gke-spot"
KARPENTER_CAPACITY = "karpenter.sh/capacity-type"
EKS_CAPACITY = _EKS_AUTO + "capacityType"
SPOT = {GKE_SPOT: "true", _GKE + "gke-preemptible": "true", KARPENTER_CAPACITY: "spot", EKS_CAPACITY: "SPOT"}
FLEX_START = _GKE + "gke-flex-start"
QUEUED = _GKE + "gke-queued"
GKE_RESERVATION = _GKE + "reservation-name"
GKE_RESERVATION_PROJECT = _GKE + "reservation-project"
GKE_RESERVATION_AFFINITY = _GKE + "reservation-affinity"
KARPENTER_RESERVATION = _KARPENTER + "capacity-reservation-id"
