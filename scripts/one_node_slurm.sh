#!/usr/bin/env bash
# Run a command beside a throwaway SLURM of one node:  scripts/one_node_slurm.sh COMMAND [ARGUMENTS]
# It needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2. The daemons see only
# a loopback device of their own, and end with their process namespace when the command does.
set -euo pipefail

if [[ -z ${MPICPAB_TEST_SLURM:-} ]]; then
    if (($# == 0)); then
        echo "usage: $0 COMMAND [ARGUMENTS]" >&2
        exit 2
    fi
    MPICPAB_TEST_SLURM=$(mktemp -d)
    export MPICPAB_TEST_SLURM
    trap 'rm -rf "$MPICPAB_TEST_SLURM"' EXIT
    unshare --net --uts --pid --mount-proc --kill-child "$0" "$@"
    exit
fi

home=$MPICPAB_TEST_SLURM
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, the resolver takes the host to have no IPv4

chmod 755 "$home"
mkdir "$home/state" "$home/spool"
export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=mpicpab
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
# A requeued job waits for its credential to expire.
AuthInfo=socket=$home/munge.socket,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
MailProg=/bin/true
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
NodeName=localhost NodeAddr=127.0.0.1 CPUs=16
PartitionName=test Nodes=ALL Default=YES State=UP
CONF

mungekey --create --keyfile="$home/munge.key"
munged --force --key-file="$home/munge.key" --socket="$home/munge.socket" --pid-file="$home/munge.pid" \
    --log-file="$home/munge.log" --seed-file="$home/munge.seed"
slurmctld
slurmd
until [[ $(sinfo --noheader --format=%T) == idle ]]; do
    if ((SECONDS > 60)); then
        tail "$home"/*.log >&2
        exit 1
    fi
    sleep 0.5
done

"$@"
exit # keeps this shell as process 1, which reaps the daemons' children
