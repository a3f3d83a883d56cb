mod classifier;
mod processor;

use classifier::classify;
use processor::process;

nixie_sdk::export!(classify);
nixie_sdk::export!(process, settings = processor::Settings);
