import java.io.FileInputStream;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;

/** Prints the name that Kafka gives the holder of a certificate. */
public class Subject {
    public static void main(String[] files) throws Exception {
        var certificate = (X509Certificate) CertificateFactory.getInstance("X.509").generateCertificate(new FileInputStream(files[0]));
        System.out.print(certificate.getSubjectX500Principal().getName());
    }
}
