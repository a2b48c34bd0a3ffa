#!/bin/bash
# cluster.sh PACKAGES FOLDER: makes a login host and the hosts node1 to node4, each with sshd and Slurm, prints `ready`,
# and keeps them until stdin closes. PACKAGES holds the unpacked Debian packages, and FOLDER is shared by all hosts.
#
# Run it as root in new network, mount, UTS and PID namespaces. Those are the login host, so no server is reachable from
# outside, and everything ends with this script. The account `user` has no privileges.
set -euo pipefail
packages=$1 folder=$2 nodes=(node1 node2 node3 node4)
((BASHPID == 1)) || {
    echo "cluster.sh: run this in namespaces of its own" >&2
    exit 1
}

for scratch in /run /dev/shm /sys/fs/cgroup /var/log /var/spool; do
    mount -t tmpfs tmpfs $scratch
done
etc=/run/layer/etc
mkdir -p $etc/{ssh,slurm,munge} /run/layer/usr/sbin /run/{sshd,munge} "$folder/home"
for daemon in slurmctld slurmd slurmstepd; do
    [[ -e $packages/usr/sbin/$daemon ]] || ln -s $daemon-wlm /run/layer/usr/sbin/$daemon
done

cat >$etc/passwd <<END
root:*:0:0::/run:/bin/sh
sshd:*:100:65534::/run/sshd:/bin/false
user:*:65534:65534::$folder/home:/bin/bash
END
echo "127.0.0.1 localhost
10.77.0.254 login" >$etc/hosts
for node in "${nodes[@]}"; do
    echo "10.77.0.${node#node} $node" >>$etc/hosts
done

ssh-keygen -q -t ed25519 -N '' -f $etc/ssh/host_key
ssh-keygen -q -t ed25519 -N '' -f "$folder/home/key"
echo "node* $(<$etc/ssh/host_key.pub)" >$etc/ssh/ssh_known_hosts
echo "IdentityFile $folder/home/key" >$etc/ssh/ssh_config
cat >$etc/ssh/sshd_config <<END
HostKey /etc/ssh/host_key
AuthorizedKeysFile $folder/home/key.pub
StrictModes no
PidFile none
END
# Many accounts print something at every login.
echo "echo Welcome to this host" >"$folder/home/.bashrc"
chown -R 65534:65534 "$folder/home"

(umask 077 && head -c 128 /dev/urandom >$etc/munge/munge.key)
echo "CgroupPlugin=cgroup/v1" >$etc/slurm/cgroup.conf
cat >$etc/slurm/slurm.conf <<END
ClusterName=test
SlurmctldHost=login
SlurmUser=root
StateSaveLocation=/var/spool/controller
SlurmdSpoolDir=/var/spool/%n
SlurmdPidFile=/run/%n.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=node[1-4] CPUs=1
PartitionName=all Nodes=ALL Default=YES
END
mount -t overlay -o "lowerdir=/run/layer/usr:$packages/usr:/usr" overlay /usr
mount -t overlay -o "lowerdir=$etc:/etc" overlay /etc
# A container may have this file mounted on its own.
mount --bind $etc/hosts /etc/hosts

hostname login
ip link set lo up
ip link add switch type bridge
ip address add 10.77.0.254/24 dev switch
ip link set switch up
munged --force --key-file=$etc/munge/munge.key --seed-file=/run/munge/seed --log-file=/run/munge/log
slurmctld

for node in "${nodes[@]}"; do
    ip netns add "$node"
    ip link add "$node" master switch up type veth peer eth0 netns "$node"
    ip -n "$node" address add "10.77.0.${node#node}/24" dev eth0
    ip -n "$node" link set eth0 address "02:00:00:00:00:0${node#node}" up
    ip -n "$node" link set lo up
    # With this, a host whose link is down is silent, as one behind a switch would be.
    ip neighbour add "10.77.0.${node#node}" lladdr "02:00:00:00:00:0${node#node}" dev switch
    ip netns exec "$node" unshare --uts --pid --fork --mount-proc \
        bash -c "hostname $node && /usr/sbin/sshd && slurmd && sleep infinity; :" </dev/null >&2 &
done
for _ in {1..300}; do
    [[ $(sinfo --noheader --states=idle --format=%D) == 4 ]] && echo ready && exec cat >/dev/null
    sleep 0.1
done
tail "$folder"/*.log >&2
exit 1
