#!/usr/bin/env bash
# A real Kubernetes cluster on one Linux machine, with no Docker and no image registry.
#
#   cluster.sh install   unpack the programs
#   cluster.sh up [N]    start N nodes, node-1..node-N (default 2; 0: only etcd and the API server)
#   cluster.sh join      let the caller's network namespace reach the API server, but no pod, like a laptop
#   cluster.sh down      stop the cluster; remove its namespaces, mounts and cgroups
#
#   TEST_CLUSTER_TOOLS   where install puts the programs (default: /var/cache/acc-test-cluster)
#   TEST_CLUSTER_DIR     state and logs; the kubeconfig is run/admin.conf (default: test-cluster in the temp folder)
#   TEST_CLUSTER_VENV    up: the virtual environment of the image local/python:test (default: $VIRTUAL_ENV)
#   TEST_CLUSTER_MOUNTS  up: more paths for pods to see read-only, colon-separated
#
# The image local/bare:test has the same interpreter and no packages. Nodes are namespaces on one kernel, and each
# reports the whole machine's CPU and memory. Needs root. No namespace has a default route. Cgroup v2 is untested.
set -euo pipefail

SELF=$(realpath "${BASH_SOURCE[0]}")
DIR=$(realpath -m "${TEST_CLUSTER_DIR:-${TMPDIR:-/tmp}/test-cluster}")
CACHE=${TEST_CLUSTER_TOOLS:-/var/cache/acc-test-cluster}
TOOLS=$CACHE/tools # made by install
RUN=$DIR/run       # made by up, removed by down
LOGS=$DIR/logs     # kept until the next up
TOOL_PATH=$TOOLS/conda/bin:$TOOLS/deb/usr/bin:$TOOLS/deb/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin
PATH=$TOOL_PATH:$PATH

KUBERNETES_VERSION=1.34
LAN=10.200.0 # .1 control plane, .2 the client, .(10+i) node i
PODS=10.244  # node i owns 10.244.i.0/24
SERVICES=10.96.0.0/16
API=https://$LAN.1:6443

die() { echo "cluster.sh: $*" >&2; exit 1; }
usage() { sed -n '2,/^set /s/^# \{0,1\}//p' "$SELF" >&2; exit 2; }
require_up() { mountpoint -q "$RUN/net/control" || die "the cluster is not up"; }
in_net() { nsenter --net="$RUN/net/$1" "${@:2}"; }
kube() { in_net control env -i HOME="$RUN" "$TOOLS/conda/bin/kubectl" --kubeconfig "$RUN/admin.conf" "$@"; }

wait_for() { # DESCRIPTION CMD...
  local deadline=$((SECONDS + 120))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "timed out waiting for $1; see $LOGS"
    sleep 0.3
  done
}

# ---------------------------------------------------------------- install

cmd_install() {
  local program deb
  for program in micromamba apt-get ip nft jq openssl unshare nsenter; do
    command -v "$program" >/dev/null || die "install needs $program"
  done
  [[ ! -e $TOOLS/complete ]] || return 0
  rm -rf "$TOOLS"
  mkdir -p "$TOOLS/debs"
  micromamba create -q -y -p "$TOOLS/conda" --override-channels -c conda-forge \
    etcd coredns kubernetes-{server,node,client}="$KUBERNETES_VERSION"
  # Unpacked rather than installed, so that no system service starts.
  apt-get -qq update
  (cd "$TOOLS/debs" && apt-get -qq -o APT::Sandbox::User=root download \
    containerd runc containernetworking-plugins busybox-static)
  for deb in "$TOOLS"/debs/*.deb; do dpkg -x "$deb" "$TOOLS/deb"; done
  rm -r "$TOOLS/debs"
  touch "$TOOLS/complete"
}

# ---------------------------------------------------------------- network

new_net() { # NAME
  touch "$RUN/net/$1"
  unshare --net="$RUN/net/$1" ip link set lo up
}

join_lan() { # NAME LAST_OCTET
  new_net "$1"
  in_net control ip link add "$1" type veth peer name eth0 netns "$RUN/net/$1"
  in_net control ip link set "$1" master lan up
  in_net "$1" ip address add "$LAN.$2/24" dev eth0
  in_net "$1" ip link set eth0 up
}

make_network() { # NODES
  local i net nets=(control)
  new_net control
  # A fixed MAC address: otherwise the bridge changes its own as ports are added.
  in_net control ip link add lan address 02:00:00:00:00:01 type bridge
  in_net control ip address add "$LAN.1/24" dev lan
  in_net control ip link set lan up
  for ((i = 1; i <= $1; i++)); do
    join_lan "node-$i" $((10 + i))
    in_net "node-$i" ip route add "$SERVICES" dev eth0
    nets+=("node-$i")
  done
  for net in "${nets[@]}"; do
    for ((i = 1; i <= $1; i++)); do
      [[ $net == "node-$i" ]] || in_net "$net" ip route add "$PODS.$i.0/24" via "$LAN.$((10 + i))"
    done
  done
}

# ---------------------------------------------------------------- credentials

new_cert() { # NAME SUBJECT OPENSSL_ARGS...
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj "$2" \
    -keyout "$RUN/$1.key" -out "$RUN/$1.crt" "${@:3}" 2>>"$LOGS/openssl.log"
}

new_user() { # FILE USER GROUP: a bearer token, and a kubeconfig that holds it
  local token
  token=$(openssl rand -hex 16)
  echo "$token,$2,$2,$3" >>"$RUN/tokens.csv"
  cat >"$RUN/$1.conf" <<END
apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: "$API", certificate-authority-data: $(base64 -w0 "$RUN/ca.crt")}}]
contexts: [{name: test, context: {cluster: test, user: test, namespace: default}}]
users: [{name: test, user: {token: "$token"}}]
END
}

make_credentials() { # NODES
  local i signed=(-CA "$RUN/ca.crt" -CAkey "$RUN/ca.key" -addext "basicConstraints=critical,CA:FALSE")
  new_cert ca /CN=test-cluster -addext keyUsage=critical,keyCertSign # Python 3.13 insists on keyUsage
  new_cert apiserver /CN=kube-apiserver "${signed[@]}" -addext \
    "subjectAltName=IP:$LAN.1,IP:${SERVICES%.*}.1,DNS:kubernetes.default.svc,DNS:kubernetes.default.svc.cluster.local"
  openssl ecparam -name prime256v1 -genkey -noout -out "$RUN/accounts.key"
  new_user admin admin system:masters
  for ((i = 1; i <= $1; i++)); do new_user "node-$i" "system:node:node-$i" system:nodes; done
}

# ---------------------------------------------------------------- images

pack_image() { # NAME CONFIG_JSON TAG...: $RUN/images/NAME/root -> $RUN/images/NAME.tar
  local work=$RUN/images/$1
  tar -C "$work/root" -cf "$work/layer.tar" .
  jq -n --argjson config "$2" --arg arch "$(dpkg --print-architecture)" \
    --arg layer "sha256:$(sha256sum "$work/layer.tar" | cut -d' ' -f1)" \
    '{os: "linux", architecture: $arch, config: $config, rootfs: {type: "layers", diff_ids: [$layer]}}' \
    >"$work/config.json"
  jq -n '[{Config: "config.json", Layers: ["layer.tar"], RepoTags: $ARGS.positional}]' --args "${@:3}" \
    >"$work/manifest.json"
  tar -C "$work" -cf "$work.tar" manifest.json config.json layer.tar
  rm -r "$work"
}

image_config() { # FOLDER_OF_PYTHON
  jq -n --arg path "PATH=$1:/usr/sbin:/usr/bin" \
    '{Cmd: ["python"], Env: [$path, "LANG=C.UTF-8", "PYTHONPYCACHEPREFIX=/var/cache/python"]}'
}

# The images are only skeletons. Their /usr, interpreter and site-packages are read-only bind
# mounts that containerd adds to every container (base_runtime_spec), so pod specs need no hostPath.
make_images() {
  local venv=${TEST_CLUSTER_VENV:-${VIRTUAL_ENV:-}} root path prefix extra binds=(/usr:/usr)

  root=$RUN/images/pause/root
  mkdir -p "$root"
  cp "$TOOLS/deb/bin/busybox" "$root/"
  pack_image pause '{"Entrypoint": ["/busybox", "sh", "-c",
    "trap exit TERM INT; /busybox sleep 2147483647 & wait"]}' local/pause:test

  root=$RUN/images/python/root
  mkdir -p "$root"/{etc,root,home,run,usr,var,opt/venv}
  mkdir -m 1777 "$root/tmp" "$root/var/tmp"
  for path in bin sbin lib lib64; do ln -s "usr/$path" "$root/$path"; done
  ln -s /run "$root/var/run"
  cp -a /etc/{alternatives,ld.so.cache,os-release} "$root/etc/"
  printf 'root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/tmp:/bin/bash\n' >"$root/etc/passwd"
  printf 'root:x:0:\nuser:x:1000:\n' >"$root/etc/group"
  echo "hosts: files dns" >"$root/etc/nsswitch.conf"
  if [[ -n $venv ]]; then
    # The environment moves to /opt/venv, where a pod's own volume (say on /tmp) cannot hide it.
    venv=$(realpath "$venv")
    [[ -f $venv/pyvenv.cfg ]] || die "$venv is not a virtual environment"
    cp -a "$venv"/{bin,pyvenv.cfg} "$root/opt/venv/"
    ln -s lib "$root/opt/venv/lib64"
    ln -sf "$(realpath "$venv/bin/python")" "$root/opt/venv/bin/python"
    { grep -rlIF "$venv" "$root/opt/venv/bin" || true; } | xargs -r sed -i "s|$venv|/opt/venv|g"
    prefix=$(realpath "$venv/bin/python") && prefix=${prefix%/bin/*}
    sed -i "s|^home = .*|home = $prefix/bin|" "$root/opt/venv/pyvenv.cfg"
    binds+=("$venv/lib:/opt/venv/lib")
    [[ $prefix == /usr || $prefix == /usr/* ]] || binds+=("$prefix:$prefix")
  fi
  IFS=: read -ra extra <<<"${TEST_CLUSTER_MOUNTS:-}"
  for path in "${extra[@]}"; do
    [[ $path == /* && -e $path ]] || die "TEST_CLUSTER_MOUNTS: $path is not an existing absolute path"
    binds+=("$path:$path")
  done
  mkdir "$RUN/images/bare"
  cp -a "$root" "$RUN/images/bare/root"
  rm -rf "$RUN/images/bare/root/opt/venv"
  pack_image bare "$(image_config "${prefix:-/usr}/bin")" local/bare:test
  pack_image python "$(image_config /opt/venv/bin)" local/python:test

  # Bytecode cannot be written beside read-only sources, so all pods share one cache.
  install -d -m 1777 "$CACHE/pycache"
  jq -n --arg cache "$CACHE/pycache" '
    def fs($type; $at; $options): {type: $type, source: $type, destination: $at, options: ($options / ",")};
    def bind($from; $at; $mode): {type: "bind", source: $from, destination: $at, options: ["bind", $mode]};
    ("CHOWN DAC_OVERRIDE FSETID FOWNER MKNOD NET_RAW SETGID SETUID SETFCAP SETPCAP NET_BIND_SERVICE SYS_CHROOT KILL AUDIT_WRITE"
      / " " | map("CAP_" + .)) as $caps |
    {ociVersion: "1.0.2", root: {path: "rootfs"},
     process: {cwd: "/", user: {uid: 0, gid: 0}, capabilities: {bounding: $caps, effective: $caps, permitted: $caps}},
     linux: {namespaces: [{type: ("pid", "ipc", "uts", "mount", "network")}],
             resources: {devices: [{allow: false, access: "rwm"}]}},
     mounts: [fs("proc"; "/proc"; "nosuid,noexec,nodev"),
              fs("tmpfs"; "/dev"; "nosuid,strictatime,mode=755,size=65536k"),
              fs("devpts"; "/dev/pts"; "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
              fs("mqueue"; "/dev/mqueue"; "nosuid,noexec,nodev"),
              fs("sysfs"; "/sys"; "nosuid,noexec,nodev,ro"),
              bind($cache; "/var/cache/python"; "rw"),
              ($ARGS.positional[] / ":" | bind(.[0]; .[1]; "ro"))]}' --args "${binds[@]}" >"$RUN/base-spec.json"
}

# ---------------------------------------------------------------- machines

# Runs `cluster.sh VERB NAME ARGS...` as process 1 of a "machine": network namespace NAME plus new
# PID, mount, UTS and IPC namespaces. When that process dies, so do the machine's processes and mounts.
boot() { # VERB NAME ARGS...
  (cd / && in_net "$2" env -i PATH="$TOOL_PATH" TEST_CLUSTER_DIR="$DIR" TEST_CLUSTER_TOOLS="$CACHE" \
    setsid --fork unshare --pid --fork --kill-child --mount-proc --uts --ipc "$SELF" "$@") \
    </dev/null >"$LOGS/$2.log" 2>&1
}

daemon() { "$@" >"$LOGS/$MACHINE.$1.log" 2>&1 & }

run_control() { # NODES
  daemon etcd --data-dir "$RUN/etcd" --logger zap \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --bind-address "$LAN.1" --advertise-address "$LAN.1" --service-cluster-ip-range "$SERVICES" \
    --tls-cert-file "$RUN/apiserver.crt" --tls-private-key-file "$RUN/apiserver.key" \
    --client-ca-file "$RUN/ca.crt" --token-auth-file "$RUN/tokens.csv" --authorization-mode Node,RBAC \
    --kubelet-client-certificate "$RUN/apiserver.crt" --kubelet-client-key "$RUN/apiserver.key" \
    --kubelet-preferred-address-types InternalIP --disable-admission-plugins TaintNodesByCondition \
    --allow-privileged \
    --service-account-issuer https://kubernetes.default.svc.cluster.local \
    --service-account-key-file "$RUN/accounts.key" --service-account-signing-key-file "$RUN/accounts.key"
  if (($1 > 0)); then
    wait_for "the API server" kube get --raw /readyz
    local common=(--kubeconfig "$RUN/admin.conf" --leader-elect=false --secure-port 0)
    daemon kube-scheduler "${common[@]}"
    # With no node lifecycle controller, a Node that a test makes up stays as the test wrote it.
    daemon kube-controller-manager "${common[@]}" --root-ca-file "$RUN/ca.crt" \
      --controllers '*,-node-lifecycle-controller' --kube-api-qps 200 --kube-api-burst 400 \
      --service-account-private-key-file "$RUN/accounts.key" --flex-volume-plugin-dir "$RUN/flex"
    cat >"$RUN/Corefile" <<END
cluster.local in-addr.arpa {
  bind $LAN.1
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $RUN/admin.conf test
    pods insecure
  }
}
. {
  bind $LAN.1
  template ANY ANY {
    rcode NXDOMAIN
  }
}
END
    daemon coredns -conf "$RUN/Corefile"
  fi
  wait
}

# Moves this process into new cgroups, and records them for down. With cgroup v1 they go below the
# caller's, whose limits therefore still hold; v2 allows no controllers below a cgroup with processes.
enter_cgroups() {
  local name controllers current group file
  name=test-cluster-$(cksum <<<"$DIR" | cut -d' ' -f1)-$MACHINE
  while IFS=: read -r _ controllers current; do
    if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
      group=/sys/fs/cgroup/$name
    elif [[ -n $controllers ]]; then
      group=/sys/fs/cgroup/${controllers#name=}${current%/}/$name
    else
      continue
    fi
    echo "$group" >>"$RUN/cgroups"
    mkdir -p "$group"
    if [[ $controllers == cpuset ]]; then
      for file in cpuset.cpus cpuset.mems; do cat "$group/../$file" >"$group/$file"; done
    fi
    echo 0 >"$group/cgroup.procs"
  done <<<"$(cat /proc/self/cgroup)"
}

# Gives the node its own /sys, cgroup root, /run and /var, and shields the machine's sysctls.
isolate_node() {
  local home=$RUN/$MACHINE unified=no controllers setting copy
  [[ ! -e /sys/fs/cgroup/cgroup.controllers ]] || unified=yes
  echo "$MACHINE" >/proc/sys/kernel/hostname
  echo 1 >/proc/sys/net/ipv4/ip_forward
  umount --lazy /sys
  mount -t sysfs sysfs /sys
  if [[ $unified == yes ]]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    echo 0 >/sys/fs/cgroup/init/cgroup.procs
    sed 's/[a-z_]\+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
  else
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
      [[ -n $controllers ]] || continue
      mkdir "/sys/fs/cgroup/${controllers#name=}"
      mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
    done </proc/self/cgroup
  fi
  mkdir -p "$home"/{lib,sysctl,cni} "$LOGS/$MACHINE"
  mount --bind "$home/lib" /var/lib
  mount --bind "$LOGS/$MACHINE" /var/log
  mount -t tmpfs tmpfs /run
  # The kubelet sets these machine-wide values. It gets plain files to write to instead.
  for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    copy=$home/sysctl/${setting##*/}
    cat "/proc/sys/$setting" >"$copy"
    mount --bind "$copy" "/proc/sys/$setting"
  done
  mount --make-rshared / # only within this node: unshare has already cut the ties to the machine
}

run_node() { # INDEX
  local home=$RUN/$MACHINE address=$LAN.$((10 + $1)) image
  isolate_node
  cat >"$home/cni/10-pods.conflist" <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "$PODS.$1.0/24",
           "routes": [{"dst": "$PODS.0.0/16"}, {"dst": "$SERVICES"}, {"dst": "$LAN.0/24"}]}}]}
END
  cat >"$home/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/local/pause:test"
restrict_oom_score_adj = true # root may lack CAP_SYS_RESOURCE
disable_apparmor = true
cni = {bin_dir = "$TOOLS/deb/usr/lib/cni", conf_dir = "$home/cni"}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "$RUN/base-spec.json"
END
  cat >"$home/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: "$RUN/ca.crt"}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
clusterDNS: [$LAN.1]
clusterDomain: cluster.local
resolvConf: ""
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
volumePluginDir: /var/lib/kubelet/volume-plugins
imageGCHighThresholdPercent: 100 # a collected image could never be pulled again
evictionHard: {memory.available: 100Mi}
END
  daemon containerd --config "$home/containerd.toml"
  wait_for containerd test -S /run/containerd/containerd.sock
  for image in "$RUN"/images/*.tar; do ctr --namespace k8s.io images import "$image"; done
  wait_for "the API server" test -e "$RUN/api-ready"
  daemon kubelet --config "$home/kubelet.yaml" --kubeconfig "$RUN/$MACHINE.conf" --node-ip "$address"
  # The zero keeps kube-proxy from resizing the machine-wide conntrack table.
  daemon kube-proxy --kubeconfig "$RUN/admin.conf" --proxy-mode nftables --bind-address "$address" \
    --cluster-cidr "$PODS.0.0/16" --conntrack-max-per-core 0 --oom-score-adj 0
  wait
}

# ---------------------------------------------------------------- verbs

node_ready() {
  [[ $(kube get node "$1" -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}') == True ]]
}

cmd_up() {
  local nodes=${1:-2} i
  [[ $nodes =~ ^(0|[1-9][0-9]?)$ ]] || die "the number of nodes must be 0 to 99"
  [[ -e $TOOLS/complete ]] || die "run install first"
  [[ ! -e $RUN ]] || die "already up; run down first"
  trap cmd_down EXIT # leave nothing behind on failure
  rm -rf "$LOGS"
  mkdir -p "$LOGS"
  mkdir -m 700 "$RUN" "$RUN/net"
  make_network "$nodes"
  make_credentials "$nodes"
  boot _control control "$nodes"
  ((nodes == 0)) || make_images
  for ((i = 1; i <= nodes; i++)); do boot _enter "node-$i" "$i"; done
  wait_for "the API server" kube get --raw /readyz
  touch "$RUN/api-ready"
  for ((i = 1; i <= nodes; i++)); do wait_for "node-$i" node_ready "node-$i"; done
  ((nodes == 0)) || wait_for "the default service account" kube get serviceaccount default
  trap - EXIT
  echo "up: $nodes node(s) in $SECONDS s"
}

cmd_join() {
  require_up
  [[ -z $(ip route show match "$LAN.1") ]] || die "this network namespace already has a route to $LAN.1"
  ip link add test-cluster type veth peer name client netns "$RUN/net/control"
  in_net control ip link set client master lan up
  ip address add "$LAN.2/24" dev test-cluster
  ip link set test-cluster up
}

# Kills the processes in this cluster's network namespaces, and succeeds once there are none.
# Process 1 of each machine is among them, and takes its pods with it.
kill_members() {
  local process net found=0
  for process in /proc/[0-9]*; do
    for net in "$RUN"/net/*; do
      if [[ $process/ns/net -ef $net && $process != "/proc/$$" ]]; then
        kill -KILL "${process#/proc/}" || true
        found=1
      fi
    done
  done
  return $found
}

remove_cgroup() { [[ ! -d $1 ]] || find "$1" -depth -type d -delete; }

cmd_down() {
  local path
  [[ -d $RUN/net ]] || return 0
  in_net control ip link delete client 2>/dev/null || true
  wait_for "processes to end" kill_members
  if [[ -e $RUN/cgroups ]]; then
    while read -r path; do wait_for "the removal of $path" remove_cgroup "$path"; done <"$RUN/cgroups"
  fi
  for path in "$RUN"/net/*; do
    if mountpoint -q "$path"; then umount "$path"; fi
  done
  rm -rf --one-file-system "$RUN"
}

verb=${1:-}
shift || usage
case $verb in
  install | up | join | down)
    ((EUID == 0)) || die "needs root"
    [[ ! -e $DIR || -O $DIR ]] || die "$DIR belongs to another user"
    "cmd_$verb" "$@"
    ;;
  _control | _enter | _node) # internal: see boot
    (($$ == 1)) || usage
    MACHINE=$1
    case $verb in
      _control) run_control "$2" ;;
      _enter) enter_cgroups; exec unshare --cgroup "$SELF" _node "$@" ;;
      _node) run_node "$2" ;;
    esac
    ;;
  *) usage ;;
esac
