import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.AuthenticationException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** See doc.go. A producer with the property "renewals" goes on until it has signed in again so many times. */
public class SignIn {
    public static void main(String[] files) throws Exception {
        for (String file : files) {
            Properties settings = new Properties();
            try (var in = Files.newInputStream(Path.of(file))) {
                settings.load(in);
            }
            String outcome;
            try {
                outcome = readAt(settings, write(settings, file)).equals(file) ? "ok" : "misread";
            } catch (java.util.concurrent.ExecutionException e) {
                outcome = e.getCause() instanceof AuthenticationException ? "refused" : e.toString();
            }
            System.out.println(Path.of(file).getFileName() + " " + outcome);
        }
    }

    static long write(Properties settings, String value) throws Exception {
        int renewals = Integer.parseInt(settings.getProperty("renewals", "0"));
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            while (true) {
                long offset = producer.send(new ProducerRecord<>("signed", value)).get().offset();
                if (producer.metrics().values().stream().anyMatch(metric ->
                        metric.metricName().name().equals("successful-reauthentication-total") && (double) metric.metricValue() >= renewals)) {
                    return offset;
                }
                Thread.sleep(50);
            }
        }
    }

    static String readAt(Properties settings, long offset) {
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            var partition = new TopicPartition("signed", 0);
            consumer.assign(List.of(partition));
            consumer.seek(partition, offset);
            return consumer.poll(Duration.ofMinutes(1)).iterator().next().value();
        }
    }
}
