import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The round trip that ../doc.go describes, in the Java client. */
public class RoundTrip {
    private static String address;
    private static String protocol;

    public static void main(String[] arguments) throws Exception {
        address = arguments[0];
        protocol = arguments[1];
        produceAndRead(1, 0, 30);
        produceAndRead(2, 30, 40);
        copy();
        try (var consumer = subscribe("auditors", "output", Map.of("isolation.level", "read_committed"))) {
            read(4, consumer, 80);
        }
    }

    private static void produceAndRead(int step, int from, int to) throws Exception {
        try (var producer = producer(Map.of())) {
            for (int key = from; key < to; key++) {
                producer.send(new ProducerRecord<>("input", Integer.toString(key), "new")).get();
            }
        }
        try (var consumer = subscribe("readers", "input", Map.of())) {
            read(step, consumer, to - from);
        }
    }

    private static void copy() {
        try (var consumer = subscribe("copiers", "input", Map.of("enable.auto.commit", "false"));
                var producer = producer(Map.of("transactional.id", "copier"))) {
            producer.initTransactions();
            var records = read(3, consumer, 40);
            var ends = new HashMap<TopicPartition, OffsetAndMetadata>();
            var starts = new HashMap<TopicPartition, OffsetAndMetadata>();
            for (var record : records) {
                var partition = new TopicPartition(record.topic(), record.partition());
                ends.put(partition, new OffsetAndMetadata(record.offset() + 1));
                starts.put(partition, new OffsetAndMetadata(0));
            }
            begin(producer, records, "first");
            producer.sendOffsetsToTransaction(ends, consumer.groupMetadata());
            producer.commitTransaction();
            begin(producer, records, "aborted");
            producer.sendOffsetsToTransaction(starts, consumer.groupMetadata());
            producer.abortTransaction();
            begin(producer, records, "last");
            producer.commitTransaction();
        }
    }

    private static void begin(KafkaProducer<String, String> producer, List<ConsumerRecord<String, String>> records, String value) {
        producer.beginTransaction();
        records.forEach(record -> producer.send(new ProducerRecord<>("output", record.key(), value)));
        producer.flush();
    }

    private static KafkaProducer<String, String> producer(Map<String, String> extra) {
        var settings = new HashMap<String, Object>(extra);
        settings.put("bootstrap.servers", address);
        return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    }

    private static KafkaConsumer<String, String> subscribe(String group, String topic, Map<String, String> extra) {
        var settings = new HashMap<String, Object>(extra);
        settings.putAll(Map.of("bootstrap.servers", address, "group.id", group, "group.protocol", protocol, "auto.offset.reset", "earliest"));
        var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of(topic));
        return consumer;
    }

    private static List<ConsumerRecord<String, String>> read(int step, KafkaConsumer<String, String> consumer, int count) {
        var records = new ArrayList<ConsumerRecord<String, String>>();
        while (records.size() < count) {
            for (var record : consumer.poll(Duration.ofMillis(100))) {
                System.out.println(step + " " + record.key() + " " + record.value());
                records.add(record);
            }
        }
        return records;
    }
}
