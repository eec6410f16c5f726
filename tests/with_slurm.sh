#!/usr/bin/env bash
# Starts a one-node Slurm on loopback, runs the tests that need it, and stops it again.
# Run it as root, with Debian's slurmctld, slurmd, slurm-client and munge installed.
set -euo pipefail
cd "$(dirname "$0")/.."
state=$(mktemp -d)
chmod 755 "$state"
install -d -o munge -g munge "$state/munge"
export SLURM_CONF=$state/slurm.conf

cat >"$SLURM_CONF" <<CONF
ClusterName=ovnni
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmdParameters=config_overrides
AuthInfo=socket=$state/munge/socket,cred_expire=10
KillWait=2
NodeName=node NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=node Default=YES State=UP
CONF

stop() {
  scancel --partition=main || true
  cat "$state"/*.pid "$state/munge/pid" 2>/dev/null | xargs -r kill
  sleep 1
  rm -rf "$state"
}
trap stop EXIT

runuser -u munge -- /usr/sbin/munged --socket="$state/munge/socket" --pid-file="$state/munge/pid" \
  --log-file="$state/munge/log" --seed-file="$state/munge/seed"
slurmctld
slurmd -N node
.venv/bin/pytest -m slurm "$@"
