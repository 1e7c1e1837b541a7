# Takes the package $1 through its life. All that dpkg and the broker write goes to overlays, which end with this script.
# Its trace is the report: the last command is the one that failed.
set -eux
[ $$ = 1 ] || { echo "this runs only in namespaces of its own" >&2; exit 1; }

ip link set dev lo up
mount -t tmpfs scratch "$PWD"
cd "$PWD"
cp "$1" cordwood.deb
for dir in etc usr var; do
	mkdir "$dir" "$dir.work"
	mount -t overlay overlay -o "lowerdir=/$dir,upperdir=$dir,workdir=$dir.work" "/$dir"
done
mount -t tmpfs run /run # Hides the machine's systemd from the package's scripts.
PATH=/usr/sbin:/usr/bin:/sbin:/bin
dpkg --purge cordwood 2>/dev/null # In case the machine has it.
rm -rf /var/lib/cordwood

unit=/usr/lib/systemd/system/cordwood.service
setting() { sed -n "s/^$1=//p" $unit; }

# start does as systemd would, without the sandbox.
start() {
	(
		. "$(setting EnvironmentFile | sed 's/^-//')"
		cd "$(setting WorkingDirectory)"
		eval "exec setpriv --reuid $(setting User) --regid $(setting Group) --clear-groups --no-new-privs $(setting ExecStart)"
	) &
	broker=$!
	broker ready --wait 3m
}
stop() { kill $broker; wait $broker; }
install() { dpkg --no-triggers --install cordwood.deb; }

install | grep 'systemctl enable --now cordwood'
[ "$(id -u cordwood)" -lt 1000 ]
[ "$(stat -c %U:%G:%a /var/lib/cordwood)" = cordwood:cordwood:750 ]
[ "$(stat -c %U:%G:%a /etc/cordwood)" = root:cordwood:750 ]
[ -s /usr/share/bash-completion/completions/broker ]
[ -z "$(dpkg --verify cordwood | grep -v /usr/share/doc/)" ] # Some machines have dpkg leave documents out.

start
[ "$(ss -Htln | awk '{print $4}' | sort | xargs)" = "127.0.0.1:9092 127.0.0.1:9644" ]
echo hello | broker produce greetings
[ "$(broker consume greetings --until end)" = hello ]

# An upgrade keeps the settings, and leaves the broker running.
echo num.partitions=3 >>/etc/cordwood/server.properties
install
grep -x num.partitions=3 /etc/cordwood/server.properties
broker ready
stop

# A repair by root leaves nothing that the service cannot use.
rm /var/lib/cordwood/greetings-0/*.index
broker repair --yes /var/lib/cordwood
[ -z "$(find /var/lib/cordwood ! -user cordwood)" ]

dpkg --no-triggers --remove cordwood | grep '/var/lib/cordwood .* is kept'
[ ! -e /usr/bin/broker ]
[ -e /etc/cordwood/server.properties ]
dpkg --no-triggers --purge cordwood | grep '/var/lib/cordwood .* is kept'
[ ! -e /etc/cordwood/server.properties ]

install
start
[ "$(broker consume greetings --until end)" = hello ]
stop
