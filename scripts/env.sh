# shellcheck shell=bash
# Sourced by the other scripts: moves to the checkout and names the cache, which outlives it.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
cache=${NIXIE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nixie}
kafka_version=${NIXIE_KAFKA_VERSION:-4.3.0}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$cache/target}
export NIXIE_KAFKA_JARS=$cache/kafka-$kafka_version
spring_version=4.2.0
duckdb_version=1.4.1
cloudevents_version=2.2.0
msk_signer_version=1.0.2
apicurio_version=2.3.1.Final
confluent_version=2.16.2
biome_version=2.6.11
export NIXIE_SPRING_JARS=$cache/spring-kafka-$spring_version
export NIXIE_CONTENDER_JARS=$cache/contenders-$spring_version
export NIXIE_DUCKDB=$cache/duckdb-$duckdb_version
export NIXIE_CLOUDEVENTS=$cache/cloudevents-$cloudevents_version
export NIXIE_MSK_SIGNER=$cache/msk-signer-$msk_signer_version
export NIXIE_APICURIO=$cache/apicurio-$apicurio_version
export NIXIE_CONFLUENT=$cache/confluent-kafka-$confluent_version
export PATH=$cache/bin:$PATH:$cache/tools/bin:$cache/biome-$biome_version/node_modules/.bin
mkdir -p "$cache"
