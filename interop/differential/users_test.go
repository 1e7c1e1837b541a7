package differential

import "github.com/twmb/franz-go/pkg/kmsg"

type (
	scramUpsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	scramDeletion  = kmsg.AlterUserSCRAMCredentialsRequestDeletion
)

// playUsers changes SCRAM credentials, and sends the SASL requests when no sign-in is due.
func playUsers(s *scene) {
	names := []string{s.name("a"), s.name("b"), s.name("c")}
	s.t.Cleanup(func() {
		for mechanism := range int8(2) {
			request := &kmsg.AlterUserSCRAMCredentialsRequest{}
			for _, name := range names {
				request.Deletions = append(request.Deletions, scramDeletion{Name: name, Mechanism: mechanism + 1})
			}
			ask(s, request)
		}
	})
	alter := func() {
		request := &kmsg.AlterUserSCRAMCredentialsRequest{}
		for _, name := range some(s, 1, 3, names...) {
			mechanism := mostly(s, pick[int8](s, 1, 2), 0, 3)
			if s.oneIn(3) {
				request.Deletions = append(request.Deletions, scramDeletion{Name: name, Mechanism: mechanism})
				continue
			}
			upsertion := scramUpsertion{Name: name, Mechanism: mechanism, Iterations: 4096, Salt: []byte("salt"), SaltedPassword: []byte("salted")}
			if mechanism == 1 || mechanism == 2 {
				upsertion.Iterations = pick[int32](s, 4095, 4096, 8192, 16384, 16385)
			}
			if request.Upsertions = append(request.Upsertions, upsertion); s.oneIn(6) {
				request.Upsertions = append(request.Upsertions, upsertion)
			}
		}
		ask(s, request)
	}
	describe := func() {
		request := &kmsg.DescribeUserSCRAMCredentialsRequest{}
		for _, name := range some(s, 0, 3, names...) {
			request.Users = append(request.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: name})
		}
		ask(s, request)
	}
	s.improvise(6, alter, alter, describe)

	for _, client := range []string{defaultClient, userClient} {
		begin(s, client, s.version(kmsg.SASLHandshake), &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})()
		begin(s, client, s.version(kmsg.SASLAuthenticate), &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00alice\x00secret")})()
	}
}
