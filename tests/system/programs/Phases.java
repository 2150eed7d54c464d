import java.io.File;

/** Spins in `first` until the file that its argument names exists, and then in `second`. */
public class Phases {
    static long sink;

    static long first(int turns) {
        long sum = 0;
        for (int i = 0; i < turns; i++)
            sum = sum * 31 + (i ^ (sum >> 7));
        return sum;
    }

    static long second(int turns) {
        long sum = 1;
        for (int i = 0; i < turns; i++)
            sum = sum * 17 + (i ^ (sum >> 3));
        return sum;
    }

    public static void main(String[] arguments) {
        long end = System.nanoTime() + 300_000_000_000L;
        for (int turn = 0; !new File(arguments[0]).exists() && System.nanoTime() < end; turn++) {
            sink += first(300_000);
            if (turn == 50)
                System.out.println("warm");
        }
        while (System.nanoTime() < end)
            sink += second(300_000);
    }
}
