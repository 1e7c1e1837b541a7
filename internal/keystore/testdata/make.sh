#!/bin/sh
# Makes the stores in this directory. Their keys protect nothing, and every password is "changeit".
set -e
key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 36500"
pass="-storepass changeit -noprompt"
rm -f ./*.p12 ./*.jks
openssl req -x509 $key -subj /CN=authority -keyout authority.key -out authority.pem
openssl req -x509 $key -subj /CN=broker -CA authority.pem -CAkey authority.key -keyout key.pem -out broker.pem
rm authority.key
openssl ec -in key.pem -out key-sec1.pem
openssl ec -in key.pem -aes128 -passout pass:changeit -out key-legacy.pem
openssl pkcs8 -topk8 -in key.pem -passout pass:changeit -out key-pbes2.pem
openssl pkcs8 -topk8 -v1 PBE-SHA1-3DES -in key.pem -passout pass:changeit -out key-3des.pem
openssl pkcs12 -export -inkey key.pem -in broker.pem -certfile authority.pem -passout pass:changeit -out openssl.p12
openssl pkcs12 -export -legacy -inkey key.pem -in broker.pem -certfile authority.pem -passout pass:changeit -out openssl-legacy.p12
openssl pkcs12 -export -nokeys -in authority.pem -passout pass:changeit -out openssl-trust.p12
keytool -importcert $pass -alias authority -file authority.pem -keystore keytool-trust.p12
keytool -importcert $pass -alias authority -file authority.pem -keystore trust.jks -storetype JKS
cp keytool-trust.p12 keytool.p12
keytool -importkeystore -noprompt -srckeystore openssl.p12 -srcstorepass changeit -destkeystore keytool.p12 -deststorepass changeit
