import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Writes the keys java-0, java-1 and so on with a default producer, until a byte comes on standard input. It prints
 * "writing" after the first, and in the end how many it sent. Its arguments are the brokers and the topic.
 */
public class ProduceUntilTold {
    public static void main(String[] args) throws Exception {
        var failures = new AtomicInteger();
        int sent = 0;
        try (var producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", args[0]), new StringSerializer(), new StringSerializer())) {
            producer.send(new ProducerRecord<>(args[1], "java-" + sent++, "")).get();
            System.out.println("writing");
            while (System.in.available() == 0) {
                producer.send(new ProducerRecord<>(args[1], "java-" + sent++, ""), (written, error) -> {
                    if (error != null && failures.incrementAndGet() == 1) {
                        error.printStackTrace();
                    }
                });
                Thread.sleep(2);
            }
        }
        System.out.println(sent);
        System.exit(failures.get() == 0 ? 0 : 1);
    }
}
