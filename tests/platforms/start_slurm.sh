#!/usr/bin/env bash
# Runs a one-node Slurm until it is killed. Run it in new network and PID namespaces, with
# SLURM_CONF naming a file in an empty directory.
set -euo pipefail
readonly DIRECTORY=$(dirname "$SLURM_CONF")
readonly NODE=$(hostname -s)

ip link set lo up
# Without a second address, `getaddrinfo` with AI_ADDRCONFIG takes IPv4 for unconfigured.
ip address add 127.0.0.2/8 dev lo

mkdir "$DIRECTORY/state" "$DIRECTORY/spool"
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$NODE(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$DIRECTORY/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation=$DIRECTORY/state
SlurmdSpoolDir=$DIRECTORY/spool
SlurmctldPidFile=$DIRECTORY/slurmctld.pid
SlurmdPidFile=$DIRECTORY/slurmd.pid
NodeName=$NODE NodeAddr=127.0.0.1 CPUs=2 RealMemory=6000
PartitionName=cpu Nodes=ALL Default=YES MaxTime=INFINITE State=UP
END

mungekey --create --keyfile "$DIRECTORY/munge.key"
# --force accepts a socket in a directory that only root can read.
munged --force --key-file "$DIRECTORY/munge.key" --socket "$DIRECTORY/munge.socket" \
  --pid-file "$DIRECTORY/munge.pid" --seed-file "$DIRECTORY/munge.seed" \
  --log-file "$DIRECTORY/munge.log"
slurmctld -D -c &
slurmd -D &
wait -n
