import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.zip.CRC32;

/** A service with tables on the heap. Reads a command a line and answers with a number. */
public class Shop {
    static final int RECORD = 4000;
    static final Map<String, byte[][]> tables = new TreeMap<>();
    static final byte[][] responses = new byte[64][];
    static byte[] text;

    static long load(String name, int count) {
        byte[][] rows = new byte[count][];
        for (int i = 0; i < count; i++) {
            int start = i % 256 * RECORD;
            rows[i] = Arrays.copyOfRange(text, start, start + RECORD);
        }
        tables.put(name, rows);
        return count;
    }

    /** Ranks rows with Zipf popularity and renders some, which leaves garbage to collect. */
    static long serve(byte[][] rows, int seed) {
        Random random = new Random(seed);
        long sum = 0;
        for (int i = 0; i < 512; i++) {
            int span = Math.max(1, rows.length >> random.nextInt(10));
            byte[] row = rows[random.nextInt(span)];
            sum += row[random.nextInt(RECORD)];
            if (i < responses.length) responses[i] = row.clone();
        }
        return sum;
    }

    static long total(byte[][] rows) {
        long sum = 0;
        for (byte[] row : rows) sum += row[0] + row[RECORD - 1];
        return sum;
    }

    static long reprice(byte[][] rows, int seed) {
        for (byte[] row : rows) row[0] = (byte) (row[RECORD - 1] + seed);
        return total(rows);
    }

    static long collect() {
        System.gc();
        return 0;
    }

    static long checksum() {
        CRC32 crc = new CRC32();
        for (byte[][] rows : tables.values()) for (byte[] row : rows) crc.update(row);
        return crc.getValue();
    }

    public static void main(String[] arguments) throws Exception {
        text = Files.readAllBytes(Path.of(arguments[0]));
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            System.out.println(switch (words[0]) {
                case "load" -> load(words[1], Integer.parseInt(words[2]));
                case "serve" -> serve(tables.get(words[1]), Integer.parseInt(words[2]));
                case "total" -> total(tables.get(words[1]));
                case "reprice" -> reprice(tables.get(words[1]), Integer.parseInt(words[2]));
                case "collect" -> collect();
                case "checksum" -> checksum();
                default -> throw new IllegalArgumentException(line);
            });
        }
    }
}
